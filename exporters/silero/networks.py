"""Upstream's networks in plain PyTorch, transcribed layer by layer from its TorchScript files.

They are the parity reference, so they share no code with the exported graphs and simplify nothing.
The attribute names and `Sequential` indices are those of upstream's state_dict.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional


class StftMagnitude(nn.Module):
    """[batch, samples] -> [batch, bins, steps], as a convolution with a stored Fourier basis."""

    forward_basis_buffer: Tensor

    def __init__(self, window_size: int, hop_size: int, padding: tuple[int, int]) -> None:
        super().__init__()
        self.hop_size, self.padding = hop_size, padding
        self.register_buffer("forward_basis_buffer", torch.zeros(window_size + 2, 1, window_size))

    def forward(self, samples: Tensor) -> Tensor:
        padded = functional.pad(samples[:, None], self.padding, mode="reflect")
        spectrum = functional.conv1d(padded, self.forward_basis_buffer, stride=self.hop_size)
        real, imaginary = spectrum.chunk(2, dim=1)
        return torch.sqrt(real**2 + imaginary**2)


class AdaptiveNormalization(nn.Module):
    """The log magnitude minus its smoothed mean."""

    filter_: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("filter_", torch.zeros(1, 1, 7))

    def forward(self, magnitude: Tensor) -> Tensor:
        log_magnitude = torch.log1p(2**20 * magnitude)
        step_means = functional.pad(log_magnitude.mean(dim=1, keepdim=True), (3, 3), mode="reflect")
        smoothed = functional.conv1d(step_means, self.filter_)
        return log_magnitude - smoothed.mean(dim=2, keepdim=True)


class SeparableBlock(nn.Module):
    def __init__(self, input_channels: int, output_channels: int) -> None:
        super().__init__()
        depthwise = nn.Conv1d(input_channels, input_channels, 5, padding=2, groups=input_channels)
        self.dw_conv = nn.Sequential(depthwise, nn.ReLU())
        self.pw_conv = nn.Sequential(nn.Conv1d(input_channels, output_channels, 1))
        self.proj = (
            nn.Identity()
            if input_channels == output_channels
            else nn.Conv1d(input_channels, output_channels, 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.pw_conv(self.dw_conv(x)) + self.proj(x))


def _build_pointwise_layers(channels: int, stride: int) -> list[nn.Module]:
    return [nn.Conv1d(channels, channels, 1, stride), nn.BatchNorm1d(channels), nn.ReLU()]


class V4Network(nn.Module):
    def __init__(self, sample_rate: int) -> None:
        super().__init__()
        self.feature_extractor = StftMagnitude(256, 64, padding=(96, 96))
        self.adaptive_normalization = AdaptiveNormalization()
        self.first_layer = nn.Sequential(SeparableBlock(258, 16))
        self.encoder = nn.Sequential(
            *_build_pointwise_layers(16, stride=2),
            nn.Sequential(SeparableBlock(16, 32)),
            *_build_pointwise_layers(32, stride=2),
            nn.Sequential(SeparableBlock(32, 32)),
            *_build_pointwise_layers(32, stride=2 if sample_rate == 16_000 else 1),
            nn.Sequential(SeparableBlock(32, 64)),
            *_build_pointwise_layers(64, stride=1),
        )
        head = nn.Sequential(nn.ReLU(), nn.Conv1d(64, 1, 1), nn.Sigmoid())
        lstm = nn.LSTM(64, 64, num_layers=2, batch_first=True)
        self.decoder = nn.ModuleDict({"rnn": lstm, "decoder": head})

    def forward(self, samples: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        magnitude = self.feature_extractor(samples)
        features = torch.cat([magnitude, self.adaptive_normalization(magnitude)], dim=1)
        encoded = self.encoder(self.first_layer(features))
        outputs, (h, c) = self.decoder["rnn"](encoded.transpose(1, 2), (h, c))
        return self.decoder["decoder"](outputs.transpose(1, 2)).mean(dim=2), h, c


class ConvolutionBlock(nn.Module):
    def __init__(self, input_channels: int, output_channels: int, stride: int) -> None:
        super().__init__()
        self.reparam_conv = nn.Conv1d(input_channels, output_channels, 3, stride, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.reparam_conv(x))


class V6Network(nn.Module):
    """v5 has the same architecture."""

    def __init__(self, sample_rate: int) -> None:
        super().__init__()
        window_size = 256 if sample_rate == 16_000 else 128
        self.stft = StftMagnitude(window_size, window_size // 2, padding=(0, window_size // 4))
        self.encoder = nn.Sequential(
            ConvolutionBlock(window_size // 2 + 1, 128, stride=1),
            ConvolutionBlock(128, 64, stride=2),
            ConvolutionBlock(64, 64, stride=2),
            ConvolutionBlock(64, 128, stride=1),
        )
        head = nn.Sequential(nn.Dropout(0.1), nn.ReLU(), nn.Conv1d(128, 1, 1), nn.Sigmoid())
        self.decoder = nn.ModuleDict({"rnn": nn.LSTMCell(128, 128), "decoder": head})

    def forward(self, samples: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        encoded = self.encoder(self.stft(samples))[:, :, 0]
        h, c = self.decoder["rnn"](encoded, (state[0], state[1]))
        return self.decoder["decoder"](h[:, :, None]).mean(dim=2), torch.stack([h, c])

"""Small NeMo models, trained briefly on two voices until their outputs mean something."""

import numpy as np
import soxr
import torch

from benchmarks import nemo_models

RATE, STEP = 16_000, 1280
CACHE = {"spkcache_len": 64, "chunk_len": 32, "fifo_len": 16, "spkcache_update_period": 24}


def restored(folder):
    """NeMo's model from the archive that `folder` was exported from."""
    return nemo_models.models.ASRModel.restore_from(f"{folder}.nemo").eval()


def voices(speech):
    """The built-in call's two speakers, one of them much deeper, so that little training does."""
    first, second = speech[11 * RATE : 14 * RATE], speech[22 * RATE : 27 * RATE]
    return [soxr.resample(first, RATE, RATE * 1.7), second]


def conversation(speech_of, random, steps, first=None):
    """Samples, and [steps, 4] labels with the speakers in order of arrival."""
    labels, now, speaker = np.zeros((steps, 4), np.float32), random.integers(12), 0
    while now < steps:
        labels[now : (end := now + random.integers(8, 25)), speaker] = 1
        now, speaker = end + random.integers(-3, 10), 1 - speaker
    order = speech_of[:: 1 if (random.integers(2) if first is None else not first) else -1]
    samples = random.normal(0, 3e-4, steps * STEP)
    for voice, active in zip(order, labels.T, strict=False):
        samples += np.resize(
            np.roll(voice, random.integers(len(voice))), len(samples)
        ) * active.repeat(STEP)
    return samples.astype(np.float32), labels


def sortformer(streaming, speech):
    model = nemo_models.sortformer(
        streaming, 2, 64, 32, 8, 4, **(CACHE if streaming else {})
    ).train()
    random, speech_of, rounds = np.random.default_rng(0), voices(speech), 400
    model._optimizer = optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=rounds)
    for done in range(rounds):
        # It learns to tell the voices apart first, and only then which of them came first.
        first = 0 if done < 80 else None
        steps = int(random.integers(40, 110))
        pairs = (conversation(speech_of, random, steps, first) for _ in range(6))
        samples, labels = (torch.tensor(np.stack(part)) for part in zip(*pairs, strict=True))
        samples *= 10 ** torch.empty(len(samples), 1).uniform_(-1, 0.5)
        features, lengths = model.process_signal(samples, torch.full((len(samples),), steps * STEP))
        found = model.forward_infer(
            *model.frontend_encoder(features[..., : lengths.max()], lengths)
        )
        # NeMo's own mix of its Sort Loss and its permutation loss.
        loss = model._get_aux_train_evaluations(found, labels, torch.full((len(samples),), steps))[
            "loss"
        ]
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()
    model._optimizer = None
    return model.eval()


def marblenet(by_frame, mfcc, speech):
    """To tell the call's talk, from 7.6 s on, from the quiet before it."""
    model, random = nemo_models.marblenet(by_frame, mfcc).train(), np.random.default_rng(0)
    optimizer, size = torch.optim.Adam(model.parameters(), 3e-3), 48_000 if by_frame else 10_080
    # At a constant rate the batch norms' running statistics lag behind the weights, and for half
    # of all seeds the finished model takes silence for speech.
    step_count = 150 if by_frame else 60
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, step_count)
    for _ in range(step_count):
        starts = random.integers(0, 16 * RATE - size, 8 if by_frame else 24)
        gains = 10 ** random.uniform(-2, 1, (len(starts), 1)).astype(np.float32)
        x = torch.tensor(speech[starts[:, None] + np.arange(size)] * gains)
        logits = model(input_signal=x, input_signal_length=torch.full((len(x),), size))
        times = starts[:, None] + (np.arange(logits.shape[1]) * 320 if by_frame else size // 2)
        loss = torch.nn.functional.cross_entropy(
            logits.reshape(-1, 2), torch.tensor(times.ravel() > 7.6 * RATE).long()
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return model.eval()


def titanet(speech):
    """Not trained, but with batch norms that match speech, so that its embeddings differ."""
    model, subsegments = nemo_models.titanet(), torch.tensor(speech[128_000:]).reshape(-1, 22_000)
    for norm in (m for m in model.modules() if isinstance(m, torch.nn.BatchNorm1d)):
        norm.train().momentum = 1
    with torch.no_grad():
        model(input_signal=subsegments, input_signal_length=torch.full((len(subsegments),), 22_000))
    return model.eval()

"""How samples become the input of a model: fbank, mel and MFCC features, or the waveform."""

"""What every model runs on: the runner protocol, buffers, and the stock drivers."""

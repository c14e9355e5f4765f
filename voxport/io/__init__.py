"""Recordings, lists, labels and configurations in; segments, plots and archives out."""

"""From paired files to rows of scores: decoding, batching, measuring, resuming and sharing between ranks."""

"""Making the models behind --video-reward and --frame-transfer from folders of clips."""

"""Files of codes and of frames."""

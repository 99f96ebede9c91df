"""Networks. Action masks, memory, images and nested spaces live here, so every agent has them all."""

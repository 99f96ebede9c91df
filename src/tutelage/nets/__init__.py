"""Networks. Masks, memory, pictures and nested spaces live here, so every agent has them all."""

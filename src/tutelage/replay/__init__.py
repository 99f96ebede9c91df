"""The buffers between a source and an agent: rollouts, whole episodes, and the replay buffer."""

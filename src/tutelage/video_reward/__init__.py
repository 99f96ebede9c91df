"""Making the models behind a video reward: demonstrations, clips, the classifier and frame transfer."""

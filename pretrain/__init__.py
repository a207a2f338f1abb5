"""Makes the pre-trained network's weights from synthetic series. See docs/pretrained.md."""

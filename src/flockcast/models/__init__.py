"""The models that users hold: a front end, and any learner behind it."""

"""Whether the verdict on a job is right, and what it costs."""

"""The widest comparison: every collective through every interface, beside the fastest peer."""

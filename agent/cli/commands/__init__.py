"""The commands of `contourd`."""

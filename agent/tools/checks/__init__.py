"""What `contourd check` checks."""

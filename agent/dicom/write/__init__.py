"""Write RTSTRUCT, SEG, SR, REG and Parametric Map objects."""

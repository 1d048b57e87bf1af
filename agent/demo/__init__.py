"""Generated patients, and a stand-in scanner and planning system."""

"""Try models on past patients, and score them against their clinicians."""

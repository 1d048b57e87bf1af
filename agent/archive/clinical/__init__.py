"""What the index records of baselines, reviews, doses and propagated contours."""

"""What is read off a fitted machine or its samples. Nothing here knows of estimators."""

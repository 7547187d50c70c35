"""From a trained model to answers, scores and mistakes."""

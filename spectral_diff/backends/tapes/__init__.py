"""The back end of samplers that are written on images: their models, and the tape's sweep."""

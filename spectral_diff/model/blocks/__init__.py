"""Problems whose operator repeats with a cell of pixels, and so ties frequencies into blocks."""

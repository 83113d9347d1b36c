//! An inference runtime for the model files you already have.

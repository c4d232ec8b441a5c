"""The parts of the docstrings that `TableClassifier` and `TableRegressor` share."""

SHARED_PARAMETERS = """\
Parameters for reading the table:

columns: {name: type}, to override the inferred type of a column. The types are "number",
    "category", "boolean", "date", "text" and "ignore".
decimal: the decimal mark, "." or ",", for text such as 1,234 whose column leaves it ambiguous.
day_first: whether 01/02/2024 is 1 February, if its column leaves that ambiguous.
missing: the values that mark a missing cell, besides a blank. They replace NA, n/a and the like.
match_case: whether categories such as Paid and paid stay distinct.

Parameters for training:

time_column: the name of a column of dates or numbers. Validation folds are then consecutive
    periods, and `scores_` are those of the latest rows.
tune_seconds: search for hyperparameters for this many seconds, and blend the best networks.
distill: whether to replace the ensemble by one network that is trained on its outputs. Fitting
    takes longer, and predicting many rows is several times faster.
checkpoint: a directory in which tuning, or a fit on a Dask frame, saves its progress, so that it
    resumes after an interruption.
device: "cpu", or "cuda" for an NVIDIA GPU.
precision: of the matrix products in training: "float32", "tf32" or "bfloat16". By default
    "float32" on the CPU, and "bfloat16" on a GPU.
random_state: an integer >= 0, a `RandomState`, or None.
verbose: whether to show a progress bar during long fits.

Parameters that select a single network without embeddings, instead of the ensemble:

hidden: the hidden layer sizes. By default (64, 64); (16, 16) for "lm"; (32, 32) for "lbfgs".
activation: of the hidden layers. By default "relu"; "silu" for "lm" and "lbfgs".
scaling: of the numeric columns: "standard" (the default), "minmax", "robust" or "none".
optimizer: "adam" (the default), "sgd", "lbfgs", or "lm" (Levenberg-Marquardt, for the squared
    error). The last two take no `learning_rate`, `batch_size`, `dropout` or `weight_decay`.
learning_rate: the peak of the cosine schedule. By default 0.01 for "adam", and 0.1 for "sgd".
batch_size: the rows per update; by default 128.
epochs: the number of passes over the rows; by default the best epoch of a validation run.
dropout: the probability of zeroing each hidden activation in training; by default 0.
weight_decay: decoupled from the gradient, as in AdamW; by default 0."""

FITTED_ATTRIBUTES = """\
model_: the `TableModel` that `save` writes.
columns_: {name: type} of the columns that the model uses.
left_out_: {name: reason} of the other columns.
n_features_in_: the number of columns of `X`.
feature_names_in_: their names, if `X` was a data frame whose column names are all strings.
training_precision_: the precision that training used, which depends on the device.
scores_: only after tuning or a fit on a Dask frame: the scores on held-out rows, as a list of
    (name, the model's score, the baseline's score). Tuning does not see those rows."""

"""The parts of the docstrings that `MLPClassifier` and `MLPRegressor` share."""

SKLEARN_PARAMETERS = """\
hidden_layer_sizes: the number of neurons in each hidden layer.
activation: of the hidden layers: "relu", "tanh", "logistic", "identity", or any other activation
    of `Layer` except "softmax", including a function; or a list with one per hidden layer.
solver: "adam" or "sgd", which train on mini-batches; or "lbfgs", which uses all rows in each
    iteration. A regressor also takes "lm", Levenberg-Marquardt, for the squared error and at most
    5,000 weights.
alpha: the strength of the L2 penalty, >= 0. Like the loss, it is divided by the number of rows.
batch_size: the rows per update of "adam" and "sgd". "auto" is 200, or all rows if there are fewer.
learning_rate: the schedule of "sgd". "constant" keeps `learning_rate_init`. "invscaling" divides
    it by `(t_ + 1) ** power_t` after each epoch. "adaptive" divides the rate by 5 whenever
    training would stop for lack of progress, until it is at most 1e-6.
learning_rate_init: the initial learning rate of "adam" and "sgd", > 0.
power_t: the exponent of the "invscaling" schedule, >= 0.
max_iter: the maximum number of iterations in `fit`. For "adam" and "sgd", an iteration is an epoch.
shuffle: whether each epoch of "adam" and "sgd" visits the rows in a new random order.
random_state: an integer, a `RandomState` or None. It determines the initial weights, the
    validation split, shuffling and dropout.
tol: the convergence tolerance, >= 0. For "adam" and "sgd", the smallest improvement that counts as
    progress; for "lbfgs", a bound on the gradient; for "lm", a fraction of the loss.
verbose: whether to print the loss after each iteration.
warm_start: whether `fit` continues from the current weights and optimizer state.
momentum: of "sgd", in [0, 1].
nesterovs_momentum: whether "sgd" uses Nesterov momentum.
early_stopping: whether to monitor the validation score instead of the training loss, and restore
    the best weights at the end. "lbfgs" ignores it, unless `fit` is given `X_val`.
validation_fraction: the fraction of the rows that `early_stopping` holds out, unless `fit` is
    given `X_val`.
beta_1, beta_2: the decay rates of Adam's first and second moments, in [0, 1).
epsilon: added to the denominator of Adam's update, > 0.
n_iter_no_change: "adam" and "sgd" stop after more than this many consecutive epochs without
    progress. "lm" stops when this many iterations change the loss by less than `tol`.
max_fun: the maximum number of loss evaluations of "lbfgs"."""

EXTRA_PARAMETERS = """\
layer_norm: whether to apply layer normalization before the activation of every hidden layer.
residual: whether to add a residual connection around every hidden layer that follows a hidden
    layer of the same size.
dropout: the probability of zeroing each hidden activation in training, in [0, 1). It requires
    "adam" or "sgd".
weight_decay: decoupled from the gradient, as in AdamW; >= 0. It requires "adam" or "sgd".
scoring: the validation score that `early_stopping` monitors: "loss", or the name or callable of a
    scikit-learn scorer. By default accuracy for a classifier, weighted by `class_weight`; R² for a
    regressor, or D² if its loss is robust or a quantile's; and "loss" for a function.
initial_weights: (coefs, intercepts) to start from, in the shapes of `coefs_` and `intercepts_`.
callback: called with the estimator after each iteration; a true result stops training.
max_time: the time limit of `fit`, in seconds.
n_jobs: the maximum number of threads; by default one per core. -1 is all cores, -2 all but one.
device: "cpu", or "cuda" for an NVIDIA GPU.
precision: of the matrix products in training: "float32" (the dtype of the weights, even if that is
    float64), "tf32" or "bfloat16"."""

FITTED_ATTRIBUTES = """\
coefs_, intercepts_: for each layer, its weights (inputs, neurons) and its biases (neurons,). They
    are writable views of one buffer.
gains_, shifts_: with `layer_norm`, its parameters (neurons,) for each hidden layer.
loss_: the training loss of the latest iteration, including the penalty.
loss_curve_: the training loss of each iteration.
best_loss_: the lowest training loss; None with `early_stopping`. "lbfgs" does not update it.
validation_scores_, validation_loss_curve_: the validation score and loss after each iteration;
    None without validation rows.
best_validation_score_: the highest of `validation_scores_`; None without validation rows.
n_iter_: the number of iterations in the latest call of `fit` or `partial_fit`.
t_: the number of rows trained on, summed over all iterations. "lbfgs" does not update it.
n_features_in_: the number of columns of `X`.
feature_names_in_: their names, if `X` was a data frame whose column names are all strings.
n_layers_: the number of layers, counting the inputs as one.
n_outputs_: the number of output neurons.
out_activation_: the name of the output layer's activation.
training_precision_: the precision that training used, which depends on `device` and `solver`."""

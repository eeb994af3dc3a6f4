"""What to tell people who type the settings of XGBoost, LightGBM, CatBoost or scikit-learn."""

from shardfit.learners.settings import advise

_BOTH = {
    "use n_estimators": "num_boost_round num_round num_iterations num_trees max_iter iterations num_iteration nrounds",
    "use seed": "random_state random_seed",
    "use max_bin": "max_bins border_count",
    "use class_weight=balanced": "is_unbalance auto_class_weights unbalance",
    "use class_weight": "class_weights",
    "use max_depth": "depth",
    "the workers decide how many cores train": "n_jobs nthread num_threads thread_count",
    "the label decides the classes": "num_class num_classes classes_count",
    "text is categorical by itself; for a column of codes give its kind, or the type category": (
        "cat_features categorical_feature categorical_column enable_categorical one_hot_max_size text_features"
    ),
    "trees always grow on histograms, on the CPU": "tree_method device device_type task_type gpu_id predictor",
    "list the markers of missing values among the reading options": "missing zero_as_missing use_missing nan_mode",
    "use ignore": "ignored_features ignore_column",
    "progress is shown by itself": "verbose verbosity silent logging_level",
}

FOR_BOOSTING = advise(
    _BOTH
    | {
        "use learning_rate": "eta shrinkage_rate",
        "use loss": "objective loss_function application",
        "use eval_metric": "metric metrics scoring custom_metric",
        "use max_leaves": "num_leaves max_leaf_nodes",
        "use gamma": "min_split_loss min_split_gain min_gain_to_split",
        "use reg_alpha": "lambda_l1",
        "use reg_lambda": "lambda lambda_l2 l2_regularization l2_leaf_reg",
        "use reg_alpha for the L1 penalty, or quantile_alpha or huber_slope for those losses": "alpha",
        "use subsample": "bagging_fraction max_samples bagging_freq subsample_freq bagging_temperature bootstrap_type",
        "use sampling_method=gradient_based, and subsample for its share": "data_sample_strategy top_rate other_rate",
        "use colsample_bytree": "feature_fraction",
        "use colsample_bylevel": "rsm",
        "use early_stopping_rounds": "early_stopping early_stopping_round od_wait od_type n_iter_no_change",
        "use extra_trees": "random_strength",
        "use monotone_constraints": "monotonic_cst monotone_constraint",
        "use max_delta_step": "max_leaf_output max_tree_output",
        "use learner=forest for a random forest; there is no DART": "booster boosting boosting_type num_parallel_tree",
        "the first margin is fitted; to add your own, give an offset": "base_score base_margin boost_from_average",
        "use colsample_bynode": "feature_fraction_bynode max_features",
        "use min_child_weight, which sums hessians": "min_sum_hessian_in_leaf",
        "use min_samples_leaf": "min_data_in_leaf min_child_samples min_samples_split",
        "use interaction_constraints": "interaction_cst",
        "use eval_at": "ndcg_eval_at ndcg_at",
    }
)

FOR_FORESTS = advise(
    _BOTH
    | {
        "use criterion": "objective loss loss_function",
        "use max_features": "feature_fraction colsample_bytree colsample_bynode",
        "use max_samples": "subsample bagging_fraction",
        "use min_samples_leaf": "min_data_in_leaf min_child_samples min_child_weight min_samples_split",
        "use max_depth or min_samples_leaf": "max_leaf_nodes max_leaves num_leaves",
        "out-of-bag metrics come with bootstrap": "oob_score",
    }
)

"""What to tell people who type the settings of XGBoost, LightGBM or scikit-learn."""

from shardfit.learners.settings import advise

_BOTH = {
    "use n_estimators": "num_boost_round num_round num_iterations num_trees max_iter",
    "use seed": "random_state random_seed",
    "use max_bin": "max_bins",
    "use class_weight=balanced": "is_unbalance",
    "the workers decide how many cores train": "n_jobs nthread num_threads",
    "the label decides the classes": "num_class",
}

FOR_BOOSTING = advise(
    _BOTH
    | {
        "use learning_rate": "eta",
        "use loss": "objective",
        "use eval_metric": "metric scoring",
        "use max_leaves": "num_leaves max_leaf_nodes",
        "use gamma": "min_split_loss min_split_gain min_gain_to_split",
        "use reg_alpha": "lambda_l1",
        "use reg_lambda": "lambda lambda_l2 l2_regularization",
        "use reg_alpha for the L1 penalty, or quantile_alpha or huber_slope for those losses": "alpha",
        "use subsample": "bagging_fraction max_samples",
        "use sampling_method=gradient_based, and subsample for its share": "data_sample_strategy top_rate other_rate",
        "use colsample_bytree": "feature_fraction",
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
        "use criterion": "objective loss",
        "use max_features": "feature_fraction colsample_bytree colsample_bynode",
        "use max_samples": "subsample bagging_fraction",
        "use min_samples_leaf": "min_data_in_leaf min_child_samples min_child_weight min_samples_split",
        "use max_depth or min_samples_leaf": "max_leaf_nodes max_leaves num_leaves",
        "out-of-bag metrics come with bootstrap": "oob_score",
    }
)

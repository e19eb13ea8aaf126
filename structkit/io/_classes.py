"""The only classes that a file can name.

A class is saved as ``"<family>.<name>"``. The module beside it is only where to find it today, so moving a class
changes no file. Renaming or removing one needs a migration.
"""

from functools import cache, lru_cache
from importlib import import_module
from typing import Any

# family: {module: classes}
_OURS = {
    "models": {
        "_models._predictor": "StructuredPredictor",
        "_models._pair": "Pair",
        "_models.ranker": "QueryRanker",
        "_models._by_pattern": "ByPattern",
        "_data._table": "Table",
        "_data._columns": "Categories Dates Grades Numbers Words",
        "_models.search": "StructuredPredictorCV",
        "_models.parts": "PartPredictor SequenceTagger",
        "_models.conformal": "ConformalPredictor",
        "_models.conformal._outputs": "TrueLabels",
    },
    "structures": {
        "structures": "Chain Graph Likelihood Matching Tree",
        "structures._automaton": "Automaton Lexicon",
        "structures._features": "Features Scaling",
        "_models.parts._regressed": "Regressed",
    },
    "ensemble": {
        "ensemble": "ESPBoost Experts GraphWMWP PerPosition PerturbedLeader WMWP WeightedMajority",
        "ensemble._graph": "Graph",
        "ensemble._stream": "Stream",
        "ensemble._text": "SpanRecord",
    },
    "regressors": {
        "regressors": "Forest FourierRidge KernelRidge LinearRidge LocalRidge NadarayaWatson Neighbors NystromRidge "
        "OperatorKernelRidge SketchedRidge",
        "regressors._ridge._dual": "DualSolution",
        "regressors._ridge._linear_ridge": "_LinearDual",
        "regressors._ridge._local_ridge": "LocalSolution",
        "regressors._ridge._masked": "MaskedSolution",
        "regressors._ridge._sparse_ridge": "SparseRidge",
        "regressors._ridge._moments": "Moments",
        "regressors._local._nearest": "NearestRows",
        "regressors._ridge._operator_kernel": "_Separable",
        "regressors._ridge._per_target": "PerTargetSolution",
        "regressors._ridge._primal": "FeatureSolution",
        "regressors._ridge._base": "Filtered Penalty",
        "regressors._local._trees": "Trees",
    },
    "kernels": {
        "kernels": "Constant CurlFree DivergenceFree Gaussian Laplacian Linear Matern Polynomial Precomputed Product "
        "Substrings Sum Warped",
    },
    "problems": {"problems": "Assignment IntegerProgram Knapsack ShortestPath"},
    "operators": {"operators": "ConditionalCovariance Covariance Fixed Penalties"},
    "filters": {"filters": "CutOff IteratedRidge Landweber NuMethod"},
    "features": {"kernels._features": "Fourier Nystrom Shifted"},
    "linalg": {"_linalg._cg": "Iteration", "_linalg._cholesky": "Cholesky"},
    "spaces": {
        "spaces": "Circle Completion Multiclass Multilabel Objects Ordinal Product Rankings Reals Relevance "
        "Restricted SPD Sequences Simplex Sphere Strings",
        "_data._labels": "Alphabet",
        "spaces._composite._decisions": "Decisions",
        "spaces._decode._candidates": "TrainingOutputs",
        "spaces._continuous._constraints": "Inequalities Points Region",
        "spaces._continuous._descent": "Box",
        "_data._form": "Column Form",
        "spaces._discrete._label_matrix": "LabelColumns",
        "spaces._discrete._link": "ClassLink LabelLink",
        "spaces._discrete._probabilities": "Calibration",
    },
    "losses": {
        "spaces._continuous._circle": "SquaredArc",
        "spaces._discrete._class_losses": "CostMatrix GradeDistance SimplexCoding TreeDistance ZeroOne",
        "spaces._discrete._independent": "Independent",
        "spaces._discrete._measures": "Kappa MacroF1 MicroF1",
        "spaces._orders._completion": "CompletedUtilities",
        "spaces._text._edit_distance": "EditDistance",
        "spaces._discrete._f_beta": "FBeta",
        "spaces._continuous._output_kernel": "OutputKernel",
        "spaces._text._position_costs": "PositionCosts",
        "spaces._composite._product": "ProductLoss",
        "spaces._orders._rank_losses": "Footrule Kendall PermutationHamming Spearman",
        "spaces._orders._rating_encodings": "RatedLists RatedPairs RelevantPairs SortedUtilities",
        "spaces._orders._rating_losses": "AveragePrecision NDCG Pairwise",
        "spaces._continuous._real_losses": "Absolute Cauchy Huber Pinball Squared",
        "spaces._composite._decisions": "Regret",
        "spaces._continuous._grid": "Gridded",
        "spaces._continuous._quantiles": "Quantiles",
        "spaces._discrete._set_losses": "LabelHamming PrecisionAtK",
        "spaces._continuous._simplex": "Fisher Hellinger KL",
        "spaces._continuous._spd": "AffineInvariant LogEuclidean",
        "spaces._continuous._sphere": "SquaredAngle",
        "spaces._composite._tabulated": "Tabulated",
        "spaces._continuous._wasserstein": "Wasserstein",
        "spaces._discrete._whole_sets": "ExactMatch Jaccard",
    },
}

# Settings from other libraries. They are saved as the arguments of their constructors, which only store them.
_BY_ARGUMENTS = {
    "sklearn.ensemble": "ExtraTreesRegressor GradientBoostingRegressor RandomForestRegressor",
    "sklearn.model_selection": "GroupKFold GroupShuffleSplit KFold LeaveOneGroupOut LeaveOneOut LeavePGroupsOut "
    "LeavePOut RepeatedKFold RepeatedStratifiedKFold ShuffleSplit StratifiedGroupKFold StratifiedKFold "
    "StratifiedShuffleSplit TimeSeriesSplit",
    "sklearn.pipeline": "Pipeline",
    "sklearn.tree": "DecisionTreeRegressor ExtraTreeRegressor",
}
# Their constructors compute, so these are saved like our own classes, as their public attributes.
_BY_ATTRIBUTES = {"scipy.optimize": "Bounds LinearConstraint", "sklearn.model_selection": "PredefinedSplit"}

#: Each saved name, and the module and name of its class.
LOCATIONS = {
    f"{family}.{name.lstrip('_')}": (f"structkit.{module}", name)
    for family, modules in _OURS.items()
    for module, names in modules.items()
    for name in names.split()
} | {
    f"{module.partition('.')[0]}.{name}": (module, name)
    for table in (_BY_ARGUMENTS, _BY_ATTRIBUTES)
    for module, names in table.items()
    for name in names.split()
}
FOREIGN = {name for name, (module, _) in LOCATIONS.items() if not module.startswith("structkit")}
#: The saved names whose fields are constructor arguments.
CONSTRUCTED = {f"sklearn.{name}" for names in _BY_ARGUMENTS.values() for name in names.split()}


@cache
def class_named(name: str) -> Any:
    """The class of a saved name."""
    module, attribute = LOCATIONS[name]
    return getattr(import_module(module), attribute)


# Bounded, since it also meets users' classes.
def name_of(kind: type) -> str | None:
    """The saved name of exactly this class, or None if it is not listed."""
    namesakes = (name for name, (_, attribute) in LOCATIONS.items() if attribute == kind.__name__)
    return next((name for name in namesakes if class_named(name) is kind), None)


# Not as a decorator, whose type stubs deny that a class is hashable.
name_of = lru_cache(512)(name_of)

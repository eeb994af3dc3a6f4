"""Tells which library wrote a model's file, and reads it or refuses it by name."""

import codecs
import re

import orjson

from shardfit.errors import InvalidInputError
from shardfit.learners.model import Model
from shardfit.learners.trees.importing import ubjson
from shardfit.learners.trees.importing.builder import ForeignModel, build_model
from shardfit.learners.trees.importing.lightgbm import read_lightgbm
from shardfit.learners.trees.importing.xgboost import read_xgboost

_HEAD_BYTES = 4096
_SAVE_XGBOOST = 'save it with save_model("model.json")'
_SAVE_LIGHTGBM = 'save it with Booster.save_model("model.txt")'
# What a file begins with, and what it then is.
_REFUSED = {
    rb"\x80[\x02-\x05]|\x78[\x01\x5e\x9c\xda]": "a pickle, which could run code: save the model with its save_model",
    rb"CBM1|\s*\{\s*\"(ctr_data|features_info|model_info|oblivious_trees)\"": "a CatBoost model",
    rb"\x08.\x12": "an ONNX model",
    rb"\s*<": "XML, such as PMML",
    rb"binf|bs64|.{8}\0{4}.{100,160}gb(tree|linear)": f"in XGBoost's old binary format: {_SAVE_XGBOOST}",
    rb"booster\[0\]|\s*\[\s*\{\s*\"nodeid\"": f"a dump of XGBoost's trees, which lacks its objective: {_SAVE_XGBOOST}",
    rb"\s*\{\s*\"name\":\s*\"tree\"": f"LightGBM's dump_model: {_SAVE_LIGHTGBM}",
    rb"svm_type ": "a LIBSVM model",
    rb"PK\x03\x04|\x1f\x8b": "an archive: unpack it first",
}
_KNOWN = "shardfit reads its own models, XGBoost's JSON and UBJSON, and LightGBM's text"


def import_model(content: bytes, label: str, classes: list[str] | None) -> tuple[Model, list[str]] | None:
    """Return another library's model with notes on it, or None if the file is not one. Refuse a known other format."""
    content = content.removeprefix(codecs.BOM_UTF8)
    head = content[:_HEAD_BYTES]
    library = "LightGBM" if re.match(rb"tree\r?\n", head) else "XGBoost"
    try:
        foreign = _read(content, library)
        if foreign:
            return build_model(foreign, label, classes), foreign.notes
    except InvalidInputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())[:200]
        raise InvalidInputError(f"the {library} model is damaged: {cause}") from None
    for signature, what in _REFUSED.items():
        if re.match(signature, head, re.DOTALL):
            raise InvalidInputError(f"it is {what}. {_KNOWN}.")
    return None


def _read(content: bytes, library: str) -> ForeignModel | None:
    if library == "LightGBM":
        return read_lightgbm(content.decode())
    if re.match(rb"\{L\0{7}\x07(learner|version)", content):
        return read_xgboost(ubjson.loads(content))
    if re.match(rb'\s*\{\s*("learner"\s*:\s*\{|"version"\s*:\s*\[)', content):
        return read_xgboost(orjson.loads(content))
    return None

"""Bias studies, attribution, centroids and embeddings: numbers only."""

from typing import TYPE_CHECKING

from nbsupport.plumbing import on_first_use

if TYPE_CHECKING:
    from nbsupport.measure.bias.attribution import logits_and_feature_map
    from nbsupport.measure.bias.audits import audit, position_table
    from nbsupport.measure.bias.leftovers import class_evidence
    from nbsupport.measure.bias.report import Report
    from nbsupport.measure.bias.settings import audit_settings
    from nbsupport.measure.bias.verdicts import background_verdicts
    from nbsupport.measure.choice import choose_model
    from nbsupport.measure.comparisons import result_tables
    from nbsupport.measure.contexts import find_contexts
    from nbsupport.measure.embeddings import class_centroids, pair_maps, patch_maps
    from nbsupport.measure.named_models import keep_scores, models_to_audit, named_model, trained_llb
    from nbsupport.measure.objects import ObjectIndex
    from nbsupport.measure.scores import group_table, llb_table, read_groups, score_llb
    from nbsupport.measure.trials import StepsDone, trial_run

__all__ = [
    "ObjectIndex",
    "Report",
    "StepsDone",
    "audit",
    "audit_settings",
    "background_verdicts",
    "choose_model",
    "class_centroids",
    "class_evidence",
    "find_contexts",
    "group_table",
    "keep_scores",
    "llb_table",
    "logits_and_feature_map",
    "models_to_audit",
    "named_model",
    "pair_maps",
    "patch_maps",
    "position_table",
    "read_groups",
    "result_tables",
    "score_llb",
    "trained_llb",
    "trial_run",
]

__getattr__ = on_first_use(__file__)

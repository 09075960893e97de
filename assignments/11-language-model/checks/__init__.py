"""11-language-model. No check loads a trained model."""

from course_utils.authoring import Value, exercise

from . import attention, cache, decoding, quantising, schedules, wiring
from .conversation import misuses
from .products import grouped_product, unpack_codes
from .rotation import rotate_at

generate_tokens = exercise(
    Value(decoding.call_generate), cases=decoding.generate_cases, requires=decoding.check_generate
)
token_roofline = exercise(Value(), cases=decoding.roofline_cases, explain=decoding.explain_roofline)
cache_append = exercise(
    cache.APPENDING, cases=cache.cases, before_run=misuses, explain=cache.explain, structure=cache.structure
)
cached_attention = exercise(
    attention.ATTENDING,
    cases=attention.cases,
    before_run=misuses,
    explain=attention.explain,
    structure=attention.structure,
)
quantise_groups = exercise(
    Value(quantising.call_quantise), cases=quantising.quantise_cases, requires=quantising.check_quantised
)
pack_nibbles = exercise(
    Value(quantising.call_pack), cases=quantising.nibble_cases, requires=quantising.check_packed
)
decode_schedule = exercise(schedules.DECODING, cases=schedules.decode_cases, structure=schedules.decode)
prompt_schedule = exercise(schedules.PROMPTING, cases=schedules.prompt_cases, structure=schedules.prompt)
whole_model = exercise(Value(wiring.trace), cases=wiring.cases, requires=wiring.check, may_change=(dict,))

__all__ = ["grouped_product", "rotate_at", "unpack_codes"]

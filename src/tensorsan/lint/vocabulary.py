"""What torch's methods and functions do to memory, by name. The tests hold these lists against torch itself."""

from __future__ import annotations


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


ADDRESS = words("data_ptr const_data_ptr mutable_data_ptr")

# Return the tensor itself if it already is as asked, and a copy otherwise. Modules have most of them too, in place.
CASTS = words("float double half bfloat16 long int short char byte bool cfloat cdouble")
MOVES = words("cpu cuda xpu pin_memory")
CONVERSIONS = CASTS | MOVES | words("contiguous to type type_as toType to_dense resolve_conj resolve_neg")

# Return a view where the strides allow one, and a copy otherwise.
RESHAPES = words("reshape reshape_as flatten ravel")

# Views that keep a contiguous tensor contiguous, and views that as a rule do not.
PLAIN_VIEWS = words("view view_as detach squeeze unsqueeze unflatten")
STRIDED_VIEWS = words(
    "t transpose permute swapaxes swapdims movedim moveaxis expand expand_as broadcast_to diagonal unfold"
)
VIEWS = PLAIN_VIEWS | STRIDED_VIEWS | words("narrow select as_strided")

# Always give new memory. The first are easily taken for views.
SELECTIONS = words("index_select masked_select gather take take_along_dim flip fliplr flipud roll rot90 repeat tile")
COPIES = SELECTIONS | words("clone repeat_interleave")

# Have a twin that works in place, named with a trailing underscore.
WITH_TWIN = words(
    """abs absolute acos add addbmm addcdiv addcmul addmm addmv asin atan atan2 baddbmm bitwise_and bitwise_not
    bitwise_or bitwise_xor ceil clamp clamp_max clamp_min clip cos cosh cumprod cumsum div divide erf erfinv exp exp2
    expm1 floor floor_divide fmod frac index_add index_copy index_fill index_put lerp log log10 log1p log2 logical_and
    logical_not logical_or logical_xor logit masked_fill masked_scatter mul multiply nan_to_num neg negative pow
    reciprocal relu remainder renorm round rsqrt scatter scatter_add scatter_reduce sigmoid sign sin sinh sqrt square
    sub subtract tan tanh tril triu true_divide trunc"""
)
ARITHMETIC = WITH_TWIN | words("softmax log_softmax matmul mm bmm maximum minimum where")
PREDICATES = words("eq ne lt le gt ge isnan isinf isfinite isin isclose")
INDEX_LISTS = words("nonzero argsort argwhere unique")
REDUCTIONS = words("sum mean prod std var norm amax amin argmax argmin any all count_nonzero")  # 0-d without a dim.
FACTORIES = words(
    """empty zeros ones full rand randn randint randperm arange linspace logspace eye tensor empty_strided
    new_empty new_zeros new_ones new_full new_tensor
    empty_like zeros_like ones_like full_like rand_like randn_like randint_like"""
)
JOINS = words("cat concat concatenate stack hstack vstack einsum")
ACTIVATIONS = words(
    """relu relu6 leaky_relu elu selu celu gelu silu mish hardtanh hardswish hardsigmoid softplus sigmoid tanh softmax
    log_softmax dropout normalize pad interpolate layer_norm"""
)
NUMBERS = words("item numel nelement dim ndimension element_size storage_offset is_contiguous get_device")

# Names that hardly any other type uses, so that the name alone shows the receiver to be a tensor.
ONLY_TENSORS = words(
    """contiguous unsqueeze view_as expand_as reshape_as type_as index_select masked_select masked_fill masked_scatter
    index_add index_copy index_fill index_put scatter_add scatter_reduce clamp_min clamp_max addcmul addcdiv addmm
    baddbmm log_softmax repeat_interleave nan_to_num numel is_contiguous data_ptr"""
)
# Other types have these now and then, so they count only with a tensor's arguments, in a file that imports torch.
MOSTLY_TENSORS = words("clamp permute sigmoid softmax relu tanh rsqrt tril triu mul div reshape view squeeze transpose")

# In-place methods that change values. `requires_grad_` and the like are absent: modules have them too.
WRITES = frozenset(name + "_" for name in WITH_TWIN) | words(
    "zero_ fill_ copy_ fill_diagonal_ normal_ uniform_ bernoulli_ random_ exponential_ put_ index_reduce_"
)

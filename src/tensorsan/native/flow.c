#include "flow.h"

#include "causes.h"
#include "dependence.h"
#include "flags.h"
#include "harm.h"
#include "pattern.h"
#include "shadow.h"
#include "torch_state.h"

/* An accumulator is searched, and filled, up to this size. A larger one is likely to be used sparsely. */
#define ACCUMULATOR_BYTES (16 * MIB)
#define KNOWN_ARITHMETIC (OPERATOR_POINTWISE | OPERATOR_REDUCES | OPERATOR_MIXES)

static bool computes_with_all(Use use) { return use == USE_READ || use == USE_UPDATE; }
static bool writes_all(Use use) { return use == USE_OVERWRITE || use == USE_UPDATE; }
static bool has_mark(const Block *block) { return block && (block->life.poisoned_as || block->life.shadow); }

/* False unless it is a plain tensor whose elements can be read. */
static bool read_tensor(const TensorImpl *tensor, View *view, Block **block) {
  if (tensor_read(tensor, view) != TENSOR_PLAIN || !view_fits(view)) return false;
  if (!(*block = arena_find_live(view->base))) return !arena_find(view->base);
  view->storage_bytes = LESSER(view->storage_bytes, (size_t)((*block)->data + (*block)->size - view->base));
  return view_fits(view);
}

/* ---- before the operator ---- */

static Operand *add_operand(Flow *flow) {
  if (flow->count == flow->capacity) {
    Operand *more = realloc(flow->operands, (size_t)(2 * flow->capacity + 8) * sizeof *more);
    if (!more) return NULL;
    flow->operands = more;
    flow->capacity = 2 * flow->capacity + 8;
  }
  return &flow->operands[flow->count++];
}

static void add_tensor(Flow *flow, const Operator *operator, const TensorImpl *tensor, int position, Use use) {
  View view;
  Block *block;
  if (use == USE_METADATA || tensor_read(tensor, &view) == TENSOR_UNDEFINED) return;
  bool is_readable = read_tensor(tensor, &view, &block);
  /* Schemas do not say that running statistics are written. */
  if (operator->flags & OPERATOR_CHANGES_SAVED && use == USE_READ &&
      starts_with(operator_argument_name(operator, position), "running_"))
    use = USE_UPDATE;
  if (is_readable && block && use == USE_UNKNOWN) shadow_drop(block);
  Operand *operand = is_readable && use != USE_UNKNOWN ? add_operand(flow) : NULL;
  flow->has_all &= operand && FIELD_AT(int64_t, tensor, tensor_sizes) == view.ndim;
  if (!operand) return;
  operand->view = view;
  operand->block = block_ref(block);
  operand->use = use;
  operand->position = position;
  operand->is_index = operator->positions >> position & 1;
  operand->is_suspect = false;
  operand->is_parameter = use == USE_UPDATE && !has_mark(block) && torch_is_updating_parameter(tensor);
  operand->bad.extent = EXTENT_NONE;
  operand->bad.flags.data = operand->bad.flags.base = NULL;
}

static Flow *open_flow(Call *call, Values inputs) {
  if (!call->flow && !(call->flow = calloc(1, sizeof(Flow)))) return NULL;
  Flow *flow = call->flow;
  flags_free(&flow->flags);
  flow->count = 0;
  flow->has_all = true;
  flow->has_sought_source = flow->has_sought_others = false;
  for (int position = 0; position < inputs.end - inputs.start; position++) {
    Values items = value_items(&inputs.start[position]);
    for (const Value *item = items.start; item < items.end; item++)
      if (value_is_tensor(item))
        add_tensor(flow, call->operator, item->pointer, position, operator_use(call->operator, inputs, position));
  }
  return flow;
}

static bool covers(const Block *block, const View *view) {
  return view->storage_bytes == block->size && view_covers_storage(view);
}

static bool is_added_to(const Operator *operator, const Operand *operand) {
  return operator->flags & OPERATOR_ADDS && operand->use == USE_ACCUMULATE &&
         span_bytes(view_span(&operand->view)) <= ACCUMULATOR_BYTES;
}

/* Returns whether there are any. */
static bool find_suspects(Thread *thread, const Operator *operator, Flow *flow) {
  bool any = false;
  FOR_OPERANDS (operand, flow) {
    Block *block = operand->block.block;
    Use use = operand->use;
    if (!has_mark(block)) continue;
    bool copies_all =
        operator->flags & (OPERATOR_POINTWISE | OPERATOR_REARRANGES) && !(operator->flags & OPERATOR_GATHERS);
    bool reads_all = computes_with_all(use) || is_added_to(operator, operand) || (use == USE_MOVE && copies_all);
    bool is_source = reads_all || use == USE_MOVE || use == USE_SELECT;
    /* A copy of a buffer that was never touched is no reason to bring the buffer into memory. */
    bool fills = reads_all && (use != USE_MOVE || span_bytes(view_span(&operand->view)) <= ACCUMULATOR_BYTES);
    bool is_part = use == USE_OVERWRITE && !covers(block, &operand->view);
    poison_prepare(thread, block, &operand->view, fills ? POISON_TO_READ : is_part ? POISON_TO_WRITE : POISON_TO_WAIT);
    any |= operand->is_suspect = is_source && (poison_remains(block) || block->life.shadow);
  }
  return any;
}

static bool holds_nans(const Operand *operand) {
  const Block *block = operand->is_suspect ? block_if_live(operand->block) : NULL;
  return block && poison_is_nan(block, &operand->view);
}

/* The operand that holds our NaNs. `is_certain` spares the search if only one can. */
static const Operand *source_of(Flow *flow, bool is_certain) {
  if (flow->has_sought_source) return flow->source;
  int candidates = 0;
  FOR_OPERANDS (operand, flow) candidates += holds_nans(operand);
  flow->has_sought_source = true;
  FOR_OPERANDS (operand, flow) {
    if (!holds_nans(operand)) continue;
    if (!(is_certain && !--candidates) && !poison_is_in(operand->block.block, &operand->view)) continue;
    flow->source_mark = operand->block.block->life.poison.mark;
    return flow->source = operand;
  }
  return flow->source = NULL;
}

/* Whether the program has NaNs of its own among the arguments. Memory outside the arena may be gone afterwards. */
static bool has_other_nans(Flow *flow, bool is_before) {
  if (flow->has_sought_others) return flow->has_other_nans;
  flow->has_sought_others = true;
  FOR_OPERANDS (operand, flow) {
    if (operand->use == USE_OVERWRITE || !dtype_has_nans(operand->view.dtype)) continue;
    bool is_readable = block_if_live(operand->block) || (is_before && !operand->block.block);
    if (!is_readable || nans_in(&operand->view) & ~NAN_OWN) return flow->has_other_nans = true;
  }
  return flow->has_other_nans = false;
}

/* Whether the pattern in this operand is about to be used in a way that no NaN will show. */
static bool needs_rules(const Operator *operator, const Operand *operand) {
  if (!computes_with_all(operand->use) && !is_added_to(operator, operand)) return false;
  return !holds_nans(operand) || operator->flags & (OPERATOR_DECIDES | OPERATOR_REJECTS_NAN);
}

static bool decides_size(const Operator *operator, const Operand *operand) {
  if (!(operator->flags & OPERATOR_SIZES)) return false;
  return operator->positions ? operand->is_index && operand->view.dtype->itemsize == 1 : !operand->position;
}

/* Our pattern would be out of range as an index, and refused as a probability, where fresh memory seldom is. */
static void defuse(Thread *thread, Operand *operand, bool rejects_nan) {
  Block *block = operand->block.block;
  if (!operand->bad.has_pattern || (holds_nans(operand) && !(rejects_nan && operand->bad.extent == EXTENT_ALL))) return;
  View flags = operand->bad.flags;
  bool is_defused = poison_defuse(thread, block, &operand->view);
  if (is_defused && flags.data && !block->life.exposed_by && view_broadcast(&flags, &operand->view))
    shadow_write(block, &operand->view, &flags, operand->bad.mark);
}

static void apply_rules(Thread *thread, const Operator *operator, Flow *flow, Values inputs) {
  const Operand *first = NULL;
  FOR_OPERANDS (operand, flow) {
    if (!operand->is_suspect) continue;
    Block *block = operand->block.block;
    bool is_picked_from = !(operator->flags & OPERATOR_POINTWISE) && (size_t)view_numel(&operand->view) > MAX_FLAGS;
    if (is_picked_from && !needs_rules(operator, operand)) continue;
    operand->bad = poison_examine(block, &operand->view, needs_rules(operator, operand));
    if (!operand->bad.extent) continue;
    if (!first || (operand->bad.mark.cause && !first->bad.mark.cause)) first = operand;
    if (decides_size(operator, operand) || (operand->is_index && operand->view.dtype->itemsize > 1))
      harm_judge(thread, decides_size(operator, operand) ? HARM_SIZE : HARM_INDEX, operand->bad.mark,
                 operand->bad.extent, block, &operand->view);
  }
  if (!first) return;
  flow->flags = dependence_of_result(operator, flow, inputs);
  flow->flags_mark = first->bad.mark;
  if (flow->flags.data && first->use != USE_MOVE)
    flow->flags_mark = mark_computed(thread, first->bad.mark, first->block.block, &first->view);
  FOR_OPERANDS (operand, flow) {
    if (operand->bad.extent)
      defuse(thread, operand, operator->flags & OPERATOR_REJECTS_NAN || harm_is_under(FILE_VALIDATES));
    flags_free(&operand->bad.flags);
  }
}

static bool works_in_place(const Operator *operator, const Flow *flow) {
  FOR_OPERANDS (written, flow) {
    if (written->use == USE_UPDATE || is_added_to(operator, written)) return true;
    if (written->use != USE_OVERWRITE || !has_mark(written->block.block)) continue;
    FOR_OPERANDS (operand, flow)
      if (operand->is_suspect && operand->block.block == written->block.block) return true;
  }
  return false;
}

/* An operator that works in place destroys the evidence. */
static void examine_updated(Thread *thread, const Operator *operator, Flow *flow) {
  const Operand *source = works_in_place(operator, flow) ? source_of(flow, false) : NULL;
  if (!source) return;
  has_other_nans(flow, true);
  if (computes_with_all(source->use))
    flow->source_mark = mark_computed(thread, flow->source_mark, source->block.block, &source->view);
}

/* Returns whether the end of the call has anything to do for them. */
static bool forget_overwritten(Flow *flow) {
  bool any = false;
  FOR_OPERANDS (operand, flow) {
    Block *block = operand->block.block;
    if (!has_mark(block) || !use_writes(operand->use)) continue;
    if (block->life.shadow) shadow_clear(block, &operand->view);
    if (operand->use == USE_OVERWRITE && covers(block, &operand->view)) block->life.poisoned_as = NULL;
    any |= block->life.shadow || operand->use == USE_ACCUMULATE;
  }
  return any;
}

static bool clear_suspects(Flow *flow) {
  FOR_OPERANDS (operand, flow) operand->is_suspect = false;
  return false;
}

/* A buffer equals its copy whatever their unwritten parts hold, so our NaNs must not make them differ. */
static bool are_copies(Thread *thread, const Operand *a, const Operand *b) {
  Block *blocks[] = {a->block.block, b->block.block};
  if (!blocks[0] || !blocks[1] || a->view.dtype != b->view.dtype) return false;
  for (int i = 0; i < 2; i++) { /* One that was saved and loaded has the pattern, and no mark. */
    const Block *other = blocks[!i];
    if (blocks[i]->life.shadow || (blocks[i]->life.poisoned_as && blocks[i]->life.poison.mark.cause)) return false;
    if (!blocks[i]->life.poisoned_as && other->life.poisoned_as)
      poison_mark(blocks[i], other->life.poisoned_as, other->life.poison.mark.origin);
  }
  View second = b->view;
  if (!view_broadcast(&second, &a->view)) return false;
  Cursor x = cursor_on(&a->view), y = cursor_on(&second);
  for (int64_t left = view_numel(&a->view); left--; cursor_next(&x), cursor_next(&y))
    if (memcmp(x.at, y.at, a->view.dtype->itemsize)) return false;
  if (!poison_is_nan(blocks[0], &a->view) || !poison_is_in(blocks[0], &a->view)) return true;
  bool is_defused = poison_defuse(thread, blocks[0], &a->view);
  return is_defused && (poison_defuse(thread, blocks[1], &b->view) || !poison_is_in(blocks[1], &b->view));
}

static void read_out(Thread *thread, Flow *flow) {
  Operand *first = flow->operands;
  if (flow->count == 2 && (first[0].is_suspect || first[1].is_suspect) && are_copies(thread, first, first + 1)) return;
  FOR_OPERANDS (operand, flow) {
    const View *view = &operand->view;
    bool is_nan = dtype_has_nans(view->dtype) && view_numel(view) == 1 && nans_in(view);
    if (operand->is_suspect || (is_nan && !harm_is_under(FILE_FORMATS)))
      harm_check(thread, HARM_READ_OUT, operand->block.block, view);
  }
}

bool flow_start(Thread *thread, Call *call, Values inputs) {
  const Operator *operator = call->operator;
  Flow *flow = operator->flags & OPERATOR_COMPOSITE ? NULL : open_flow(call, inputs);
  if (!flow) return false;
  bool has_suspects = find_suspects(thread, operator, flow);
  if (has_suspects && harm_is_under(FILE_FORMATS)) {
    /* Formatting takes a tensor apart with many operators, none of which is the program's use of it. */
    FOR_OPERANDS (operand, flow)
      if (operand->is_suspect) harm_check(thread, HARM_FORMATTED, operand->block.block, &operand->view);
    has_suspects = clear_suspects(flow);
  } else if (operator->flags & OPERATOR_READS_OUT) {
    /* `one_hot` and the like read values only to check them. */
    const Call *outermost = call_outermost(thread, call->frame);
    if (outermost->kind != CALL_OPERATOR || outermost->operator->flags & OPERATOR_READS_OUT) read_out(thread, flow);
    has_suspects = clear_suspects(flow);
  }
  if (has_suspects) {
    apply_rules(thread, operator, flow, inputs);
    examine_updated(thread, operator, flow);
  }
  return forget_overwritten(flow) || has_suspects;
}

/* ---- after it ---- */

typedef struct {
  Block *block;
  View view;
  const Operand *operand; /* If it was an argument. */
} Target;

static bool is_patched(const Operator *operator, const Target *target) {
  return target->operand && !writes_all(target->operand->use) && !is_added_to(operator, target->operand);
}

static bool keeps_bits(const Operator *operator, const Flow *flow, const DType *dtype) {
  if (operator->flags & OPERATOR_ADDS) return false;
  FOR_OPERANDS (operand, flow)
    if (holds_nans(operand) && (computes_with_all(operand->use) || operand->view.dtype != dtype)) return false;
  return true;
}

/* Many kernels return a NaN of their own for a NaN. Ours take the place of those, so that the trail goes on. */
static NanSorts restore_payload(const Operator *operator, Flow *flow, const Target *target, NanSorts found) {
  if (!(found & ~NAN_OWN) || keeps_bits(operator, flow, target->view.dtype)) return found;
  if (!source_of(flow, false) || has_other_nans(flow, false)) return found;
  NanSorts sort = flow->source->use == USE_MOVE && !flow->source_mark.cause ? NAN_UNTOUCHED : NAN_COMPUTED;
  /* Where the payload does get through, a default NaN is one that the kernel has made from sound values. */
  nans_replace(&target->view, found & NAN_COMPUTED ? NAN_OTHER : NAN_OTHER | NAN_DEFAULT, sort);
  return found | sort;
}

static void pass_nans(Thread *thread, const Operator *operator, Flow *flow, const Target *target) {
  bool any = false;
  FOR_OPERANDS (operand, flow) any |= holds_nans(operand);
  if (!dtype_has_nans(target->view.dtype) || !(any || (flow->has_sought_source && flow->source))) return;
  /* A tensor of which only a part is written may be huge, so there the source is searched in its place. */
  NanSorts found =
      is_patched(operator, target) ? NAN_UNTOUCHED : restore_payload(operator, flow, target, nans_in(&target->view));
  const Operand *source = found & NAN_OWN ? source_of(flow, !is_patched(operator, target)) : NULL;
  if (!source) return;
  Mark mark = flow->source_mark;
  bool is_computed = computes_with_all(source->use) && operator->flags & KNOWN_ARITHMETIC;
  if (source->use != USE_MOVE && (is_computed || found & NAN_COMPUTED || operator->flags & OPERATOR_ADDS))
    mark = mark_computed(thread, mark, block_if_live(source->block), &source->view);
  else if (!mark.cause && found & NAN_COMPUTED && source->view.dtype != target->view.dtype)
    nans_replace(&target->view, NAN_COMPUTED, NAN_UNTOUCHED); /* A conversion makes them quiet, and is only a copy. */
  poison_pass_on(target->block, &target->view, target->view.dtype, mark);
  if (target->operand && target->operand->is_parameter && !call_enclosing(thread, CALL_NODE))
    harm_check(thread, HARM_PARAMETER, target->block, &target->view);
}

/* The patterns of integers, and of anything that is copied as bytes. */
static void pass_copies(Flow *flow, const Target *target) {
  FOR_OPERANDS (operand, flow) {
    Block *source = operand->is_suspect && !holds_nans(operand) ? block_if_live(operand->block) : NULL;
    const DType *dtype = source ? source->life.poisoned_as : NULL;
    if (!dtype || source == target->block || operand->is_index || operand->view.dtype != target->view.dtype ||
        computes_with_all(operand->use))
      continue;
    const View *searched = view_numel(&operand->view) < view_numel(&target->view) ? &operand->view : &target->view;
    if (pattern_find(searched, view_span(searched), dtype, PATTERN_ANY))
      return poison_pass_on(target->block, &target->view, dtype, source->life.poison.mark);
  }
}

/* `flags` may be freed afterwards. Elements that hold our NaN need none. */
static void pass_flags(const Operator *operator, View flags, Mark mark, const Target *target) {
  if (!dependence_fit(operator, &flags, &target->view)) return;
  View sound = poison_is_nan(target->block, &target->view) ? flags_new(&target->view) : (View){0};
  if (sound.data) {
    pattern_flag(&target->view, target->view.dtype, &sound);
    Cursor flag = cursor_on(&flags);
    for (size_t i = 0; i < sound.storage_bytes; i++, cursor_next(&flag)) sound.data[i] = *flag.at && !sound.data[i];
  }
  shadow_write(target->block, &target->view, sound.data ? &sound : &flags, mark);
  flags_free(&sound);
}

/* A conversion to or from an integer leaves neither pattern, and it is known only now that there was one. */
static void pass_converted(const Operator *operator, Flow *flow, const Target *target) {
  FOR_OPERANDS (operand, flow) {
    Block *source = operand->is_suspect ? block_if_live(operand->block) : NULL;
    if (!source || operand->view.dtype == target->view.dtype || !flow->has_all ||
        (holds_nans(operand) && dtype_has_nans(target->view.dtype)))
      continue;
    Bad bad = poison_examine(source, &operand->view, true);
    if (bad.flags.data) pass_flags(operator, bad.flags, bad.mark, target);
    flags_free(&bad.flags);
  }
}

/* An operator that computes with a few elements of `self` takes the blame if any of them was unwritten. */
static void blame_accumulation(Thread *thread, const Target *target) {
  Life *life = &target->block->life;
  const View *view = &target->view;
  const DType *dtype = life->poisoned_as;
  if (!dtype || life->poison.mark.cause || life->from_numpy || life->shared_with_numpy ||
      span_bytes(view_span(view)) > ACCUMULATOR_BYTES || life->poison.is_lazy || !poison_scan_is_due(target->block))
    return;
  if (pattern_find(view, view_span(view), dtype, PATTERN_COMPUTED))
    life->poison.mark = mark_computed(thread, life->poison.mark, target->block, view);
}

static void pass_on(Thread *thread, const Operator *operator, Flow *flow, const Target *target) {
  if (!view_numel(&target->view)) return;
  shadow_seal(target->block);
  if (target->operand && target->operand->use == USE_ACCUMULATE) blame_accumulation(thread, target);
  pass_nans(thread, operator, flow, target);
  pass_copies(flow, target);
  if (flow->flags.data) pass_flags(operator, flow->flags, flow->flags_mark, target);
  if (operator->flags & OPERATOR_CONVERTS) pass_converted(operator, flow, target);
}

static const Operand *argument_for(const Flow *flow, const Block *block, Use least) {
  FOR_OPERANDS (operand, flow)
    if (operand->block.block == block && operand->use >= least) return operand;
  return NULL;
}

void flow_end(Thread *thread, Call *call, Values outputs) {
  const Operator *operator = call->operator;
  Flow *flow = call->flow;
  if (outputs.start == outputs.end && torch_is_raising()) {
    const Operand *source = operator->flags & OPERATOR_REJECTS_NAN ? source_of(flow, false) : NULL;
    if (source) harm_judge(thread, HARM_RAISED, flow->source_mark, EXTENT_PART, source->block.block, &source->view);
    return flags_free(&flow->flags);
  }
  Target target;
  for (const Value *output = outputs.start; output < outputs.end; output++) {
    Values items = value_items(output);
    for (const Value *item = items.start; item < items.end; item++) {
      if (!value_is_tensor(item) || !read_tensor(item->pointer, &target.view, &target.block) || !target.block) continue;
      target.operand = argument_for(flow, target.block, USE_OVERWRITE);
      /* Some operators return an argument as it is. */
      if (target.operand || !argument_for(flow, target.block, USE_READ)) pass_on(thread, operator, flow, &target);
    }
  }
  FOR_OPERANDS (operand, flow) {
    bool is_returned = outputs.start < outputs.end && !(operator->flags & OPERATOR_CHANGES_SAVED);
    if (!is_returned && use_writes(operand->use) && block_if_live(operand->block))
      pass_on(thread, operator, flow, &(Target){operand->block.block, operand->view, operand});
  }
  flags_free(&flow->flags);
}

#include "detect/uninitialized/readouts.h"

#include "base/flags.h"
#include "base/nans.h"
#include "detect/uninitialized/causes.h"
#include "detect/uninitialized/device_flow.h"
#include "detect/uninitialized/harm.h"
#include "detect/uninitialized/shadow.h"

#define PRINTED_ELEMENTS 1000 /* Of more, torch and NumPy show only the edges. */

/* The last bad floats that became part of a list. Their payload tells if the program goes on to print them. */
static struct {
  Mark mark;
  View view;
} listed;

void readout_list(Thread *thread, Block *block, const View *view) {
  bool is_marked = has_mark(block);
  if ((!is_marked && !(dtype_has_nans(view->dtype) && nans_in(view))) || harm_is_under(FILE_FORMATS)) return;
  harm_check(thread, HARM_EXPORTED, block, view);
  if (!is_marked || !uninit_is_nan(block, view) || !uninit_is_in(block, view)) return;
  listed.mark = mark_computed(thread, uninit_of(block)->mark, block, view);
  listed.view = *view;
}

void readout_array(Thread *thread, Block *block, const View *view) {
  if (uninit_of(block)->shadow || (uninit_of(block)->dtype && uninit_of(block)->mark.cause)) {
    Bad bad = uninit_examine(block, view, true);
    flags_free(&bad.flags);
    /* NaNs can be followed further, and an array over uninitialized memory is there to be filled. */
    if (bad.mark.cause && (bad.extent == EXTENT_ALL || !bad.has_pattern))
      harm_judge(thread, HARM_EXPORTED, bad.mark, bad.extent, block, view);
  }
  shadow_drop(block);
  uninit_quieten(block, view);
}

void readout_storage(Thread *thread, Block *block, const View *view) {
  if (!has_mark(block) || !harm_is_under(FILE_SAVES)) return;
  uninit_of(block)->has_copies = true;
  harm_check(thread, HARM_SAVED, block, view);
}

void readout_move(Block *block) {
  const DType *dtype = block ? uninit_of(block)->dtype : NULL;
  if (!dtype) return;
  View whole = view_of_elements(block->data, block->size, dtype);
  uninit_quieten(block, &whole);
}

bool readout_printed_number(Thread *thread, double number) {
  if (!nan_is_own(number)) return false;
  if (!listed.view.dtype) listed.view = view_of_bytes(NULL, 0);
  harm_judge(thread, HARM_PRINTED, mark_computed(thread, listed.mark, NULL, &listed.view), EXTENT_ALL, NULL, NULL);
  return true;
}

void readout_printed(Thread *thread, Block *block, const View *view) {
  if (view_numel(view) <= PRINTED_ELEMENTS) harm_check(thread, HARM_PRINTED, block, view);
}

void readout_backward_root(Thread *thread, const Operand *root) {
  device_flow_check(thread, HARM_BACKWARD, root);
  /* Memory outside the arena may have been freed, which is for another detector to say. */
  if (root->block.block && root->condition == OPERAND_SOUND)
    harm_check(thread, HARM_BACKWARD, root->block.block, &root->view);
}

/* Decides whether a NaN or an infinity has done harm.
 *
 * A parameter that takes one is reported at once. A program that reads one out, or starts backward from it, may yet
 * test for it and skip the step. So that is only suspected at first, and reported when the matter is settled. */
#pragma once

#include "detect/nonfinite/steps.h"

/* These need `origins_lock`. */
void fate_judge_inputs(Step *step, bool keeps_nans);
void fate_store(const Step *step, const Sample *output, Origin *origin);
/* The origin of the loss that the latest backward pass has started from, if that was bad. */
Origin *fate_bad_root(void);

/* Counts an operator, and settles what has been suspected for long. */
void fate_tick(void);
bool fate_is_suspected(void);
/* Python has tested a bad number, or NumPy has tested an array of them, or one has been printed. */
void fate_note_test(bool is_array);
void fate_note_printed(void);
/* At the end of the program, of a test or of a cell. `is_failing` if that ends in an exception. */
void fate_settle(bool is_failing);
/* The program goes on unseen, and may yet test for what is suspected. So that makes only a note. */
void fate_cut_short(void);
/* Before another test, which has its own findings and its own ways with NaNs. */
void fate_forget(void);

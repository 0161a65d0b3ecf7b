/* A step is all that the rules need to know about one call. The same rules judge it on any device. */
#pragma once

#include "call/operand.h"
#include "detect/nonfinite/marks.h"

typedef struct {
  View view;
  int device;
  const char *name;
  const Operand *operand; /* Only until the step is submitted. */
  bool is_output;
  bool is_witness;                             /* An input whose value at the first bad element is wanted. */
  bool is_divisor, is_parameter, is_statistic; /* What makes a bad value harmful here. */
  bool is_partial;                             /* An output of which only some elements are written. */
  bool is_overwritten;                         /* An input whose values are gone. */
  bool has_pattern;                            /* Some of its NaNs stand for uninitialized memory. */
  const Site *brought_at;

  bool is_surveyed; /* Otherwise its marks have to tell. */
  uint64_t ticket;  /* While a device's survey is under way. */
  Survey survey;
  bool has_marks;
  Marks marks; /* For an input, once its turn has come. */
} Sample;

typedef enum {
  STEP_LOOK,     /* Accounts for its inputs. */
  STEP_OPERATOR, /* Passes marks from its inputs to its outputs. */
  STEP_NATIVE,   /* The same, but an output that had a mark may not have been written. */
  STEP_WRAPPER,  /* The same, but some inputs are not seen. */
  STEP_HARM,     /* Its one input reaches a place where it may do harm. */
  STEP_PEER,     /* A collective may write to its outputs. */
  STEP_FORGET,   /* Its outputs are freed, or have no values yet. */
} StepKind;

typedef struct Step {
  struct Step *next;
  StepKind kind;
  Harm harm;
  Where where;
  unsigned numeric;
  bool only_copies, has_mask, makes_integers;
  bool has_literal[SORT_COUNT];
  WitnessRecord scalar; /* Its first argument that is a plain number. */
  bool is_late;         /* Its call is over, and its memory may be gone. */
  int count;
  Sample samples[];
} Step;

#define FOR_SAMPLES(sample, step) \
  for (Sample *sample = (step)->samples; sample < (step)->samples + (step)->count; sample++)

/* NULL if there is no memory. */
Step *step_new(StepKind kind, int capacity);
Sample *step_add(Step *step, const Operand *operand, bool is_output);
/* Counts on the host, and starts counting on a device. An output's witnesses must have been added. */
void step_survey(Step *step, Sample *sample);
/* The views of the witnesses on that device, with the output's sizes, in the order of the samples. */
void step_witnesses(Step *step, const Sample *output, View room[MAX_WITNESSES], const View *views[MAX_WITNESSES]);

/* The host's count of a view's numbers, without the NaNs that stand for uninitialized memory. */
bool survey_on_host(const View *view, Survey *survey);

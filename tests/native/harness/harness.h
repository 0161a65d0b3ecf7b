/* Plays the part of torch and of a Python program, so that a scenario can run the real pipeline and detectors.
 *
 * Each macro here stands for a line of Python, and makes its own line the current site. */
#pragma once

#include "base/process.h"
#include "call/foreign.h"
#include "call/operators.h"
#include "detect/detector.h"
#include "fakes.h"
#include "model.h"
#include "pipeline/blocks.h"

/* ---- scenarios ---- */

typedef struct Scenario {
  const char *name;
  void (*run)(void);
  struct Scenario *next;
} Scenario;

void scenario_add(Scenario *scenario);

#define SCENARIO(name)                              \
  static void name(void);                           \
  AT_LOAD static void add_##name(void) {            \
    static Scenario scenario = {#name, name, NULL}; \
    scenario_add(&scenario);                        \
  }                                                 \
  static void name(void)

/* It is run twice. With `is_fixed` it must leave no event. */
#define FAULTY(name) SCENARIO(name)
/* It looks like a fault, and must leave no evidence. */
#define LEGAL(name) SCENARIO(name)

extern bool is_fixed;
/* What the test has passed besides the scenario's name. */
extern const char *scenario_argument;

/* Runs the function on so many threads at once, each with its number. */
void on_threads(int count, void (*work)(int number));

/* ---- tensors, which are never freed, unlike their memory ---- */

extern const DType *float32, *int64, *boolean;

Tensor *tensor_over(void *data, size_t bytes, const DType *dtype);
/* As a kernel allocates: without an operator, and full of zeros. */
Tensor *tensor_new(const DType *dtype, int64_t count);
/* x[start : start + count * step : step], whether that fits or not. */
Tensor *slice(const Tensor *tensor, int64_t start, int64_t count, int64_t step);
/* x.data, which has a version counter of its own. */
Tensor *detached(const Tensor *tensor);

static inline Block *block_under(const Tensor *tensor) { return arena_find(tensor->storage->data); }
static inline float *floats(const Tensor *tensor) { return (float *)view_of(tensor).data; }
/* Ignores the tensor's size and stride. */
void fill(float *data, int64_t count, float value);

Tensor *tensor_empty(const DType *dtype, int64_t count);
Tensor *tensor_escape(const Tensor *tensor, Escape how);

#define ZEROS(count) (HERE, tensor_new(float32, count))
#define EMPTY(dtype, count) (HERE, tensor_empty(dtype, count))
#define DROP(tensor) (HERE, block_free(block_under(tensor)))
/* A foreign call gets the result of the first as a bare address. */
#define DATA_PTR(tensor) (HERE, tensor_escape(tensor, ESCAPE_ADDRESS))
#define NUMPY(tensor) (HERE, floats(tensor_escape(tensor, ESCAPE_NUMPY)))

/* ---- calls ---- */

typedef struct {
  Call *call;
  Tensor *result;
} Running;

/* `tensors` ends with NULL. */
void operator_begin(Running *running, const Operator *op, Tensor *const *tensors);
void foreign_begin(Running *running, const char *name, Tensor *const *tensors);
void running_end(Running *running);

#define RUN(begin, callee, ...)                                                                                   \
  for (Running running = {0}, *once = (HERE, begin(&running, callee, (Tensor *[]){__VA_ARGS__, NULL}), &running); \
       once; running_end(&running), once = NULL)

/* The statement that follows is the kernel. It may set `running.result`. */
#define OPERATOR(op, ...) RUN(operator_begin, &op, __VA_ARGS__)
#define FOREIGN(name, ...) RUN(foreign_begin, name, __VA_ARGS__)

/* The remaining arguments are the uses of its tensors. */
#define DEFINE_OPERATOR(operator_name, operator_flags, ...)                         \
  static const Operator operator_name = {.name = #operator_name,                    \
                                         .flags = operator_flags,                   \
                                         .beta = -1,                                \
                                         .dim = -1,                                 \
                                         .count = sizeof((uint8_t[]){__VA_ARGS__}), \
                                         .uses = {__VA_ARGS__},                     \
                                         .argument_names = {"self", "other", "out"}}

/* ---- autograd ---- */

/* Returns the number of the node that has saved the tensor. */
int64_t autograd_save(const Tensor *tensor);
void autograd_unpack(const char *node, int64_t number, const Tensor *tensor);

#define SAVE(tensor) (HERE, autograd_save(tensor))
#define BACKWARD(node, number, tensor) (HERE, autograd_unpack(node, number, tensor))

/* What the generated base/schema.h is made of. That has a struct and a Schema for each native class of events/.
 *
 * A field that is zero is left out of the log, and a nested record counts only if it `is_set`. Valid as C++. */
#pragma once

#include "base/view.h"

typedef enum {
  FIELD_INT,
  FIELD_OPTIONAL_INT,
  FIELD_ADDRESS,
  FIELD_FLAG,
  FIELD_TEXT,
  FIELD_ENUM,
  FIELD_OPTIONAL_ENUM,
  FIELD_RECORD,
  FIELD_VIEW,
  FIELD_SITE,
  FIELD_CODE,
  /* These two become part of the event's type, so that events which differ in them are no repeats. */
  FIELD_SUFFIX,
  FIELD_KIND,
} FieldType;

typedef struct {
  const char *key;
  FieldType type;
  size_t offset, item_bytes;
  bool is_list, is_required;
  const void *detail; /* An enum's names, or a record's Schema. */
} Field;

typedef struct {
  const char *type;
  int likeliest_kind; /* 0 unless it is evidence. */
  const Field *fields;
  int field_count;
} Schema;

typedef struct {
  bool is_set;
  int64_t value;
} OptionalInt;

static inline OptionalInt some_int(int64_t value) { return (OptionalInt){true, value}; }
static inline OptionalInt gpu_of(int device) { return (OptionalInt){device != DEVICE_HOST, device}; }

#define LIST_OF(Type)  \
  struct {             \
    Type const *items; \
    int count;         \
  }

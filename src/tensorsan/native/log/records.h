/* Writes the structs of base/schema.h as JSON. The caller holds the event lock. */
#pragma once

#include "base/fields.h"

/* Adds the record's fields to the open object. */
void record_write_fields(const Schema *schema, const void *record);
/* The event's type with its suffixes, such as "outside-view:note". */
void record_type(const Schema *schema, const void *record, char *type, size_t size);

#include "log/records.h"

#include "base/json.h"
#include "base/schema.h"
#include "context/sites.h"
#include "os/libraries.h"

typedef LIST_OF(char) AnyList;

static void write_record(const char *key, const Schema *schema, const void *record) {
  json_open(key, '{');
  record_write_fields(schema, record);
  json_close('}');
}

static void write_site(const char *key, const Site *site) {
  if (!site) return;
  int64_t position[] = {site->line, site->column, site->end_line, site->end_column};
  SiteRecord record = {.file = site->file,
                       .function = site->function,
                       .position = {position, COUNT(position)},
                       .is_traced = site->is_traced,
                       .generated_file = site->generated_file,
                       .generated_line = site->generated_line,
                       .fused = site->fused};
  write_record(key, &SiteRecord_schema, &record);
}

static void write_view(const char *key, const View *view) {
  if (!view) return;
  ViewRecord record = {.data = view->data,
                       .base = view->base,
                       .storage_bytes = (int64_t)view->storage_bytes,
                       .dtype = view->dtype->name,
                       .itemsize = view->dtype->itemsize,
                       .sizes = {view->sizes, view->ndim},
                       .strides = {view->strides, view->ndim}};
  write_record(key, &ViewRecord_schema, &record);
}

static void write_code(const char *key, const void *address) {
  CodePlace place = code_find(address);
  NativePlaceRecord record = {.library = place.library, .offset = (const void *)place.offset, .symbol = place.symbol};
  write_record(key, &NativePlaceRecord_schema, &record);
}

static bool is_zero(const Field *field, const void *value) {
  switch (field->type) {
    case FIELD_INT:
      return !*(const int64_t *)value;
    case FIELD_ENUM:
      return false; /* Its first member need not be its default. */
    case FIELD_KIND:
      return !*(const Kind *)value;
    case FIELD_ADDRESS:
    case FIELD_TEXT:
    case FIELD_VIEW:
    case FIELD_SITE:
    case FIELD_CODE:
      return !*(void *const *)value;
    default:
      return !*(const bool *)value; /* A flag, or the `is_set` that the others start with. */
  }
}

static void write_value(const char *key, const Field *field, const void *value) {
  const char *const *names = field->detail;
  const void *const *pointer = value;
  switch (field->type) {
    case FIELD_INT:
      return json_number(key, *(const int64_t *)value);
    case FIELD_OPTIONAL_INT:
      return json_number(key, ((const OptionalInt *)value)->value);
    case FIELD_ADDRESS:
      return json_address(key, *pointer);
    case FIELD_FLAG:
      return json_raw(key, *(const bool *)value ? "true" : "false");
    case FIELD_TEXT:
      return json_text(key, *pointer ? *pointer : "");
    case FIELD_ENUM:
      return json_text(key, names[*(const int *)value]);
    case FIELD_OPTIONAL_ENUM:
      return json_text(key, names[((const OptionalInt *)value)->value]);
    case FIELD_RECORD:
      return write_record(key, field->detail, value);
    case FIELD_VIEW:
      return write_view(key, *pointer);
    case FIELD_SITE:
      return write_site(key, *pointer);
    case FIELD_CODE:
      return write_code(key, *pointer);
    case FIELD_SUFFIX:
    case FIELD_KIND:
      return;
  }
}

void record_write_fields(const Schema *schema, const void *record) {
  for (const Field *field = schema->fields; field < schema->fields + schema->field_count; field++) {
    const void *value = (const char *)record + field->offset;
    const AnyList *list = value;
    if (!field->is_list) {
      if (field->is_required || !is_zero(field, value)) write_value(field->key, field, value);
    } else if (field->is_required || list->count) {
      json_open(field->key, '[');
      for (int i = 0; i < list->count; i++) write_value(NULL, field, list->items + (size_t)i * field->item_bytes);
      json_close(']');
    }
  }
}

static void append(char *type, size_t size, const char *part) { strncat(type, part, size - strlen(type) - 1); }

void record_type(const Schema *schema, const void *record, char *type, size_t size) {
  *type = '\0';
  append(type, size, schema->type);
  for (const Field *field = schema->fields; field < schema->fields + schema->field_count; field++) {
    const void *value = (const char *)record + field->offset;
    bool is_kind = field->type == FIELD_KIND && *(const Kind *)value;
    if (!is_kind && !(field->type == FIELD_SUFFIX && *(const bool *)value)) continue;
    append(type, size, ":");
    append(type, size, is_kind ? Kind_names[*(const Kind *)value] : field->key);
  }
}

#include "harness.h"
#include "log/events.h"

SCENARIO(records_of_every_field_type) {
  static const Site site = {.file = "a.py", .function = "f", .line = 1, .column = -1, .end_line = 3, .end_column = 4};
  View view = {(char *)72, (char *)64, 96, float32, 2, {2, 3}, {-4, 8}};
  OperandRecord operands[] = {
      {.position = -1, .view = &view, .name = "x", .device = some_int(0), .use = USE_METADATA, .has_extent = true},
      {.view = &view, .use = USE_UNKNOWN, .form = FORM_ADDRESS},
  };
  const void *native[] = {(void *)getenv, (void *)8};
  LOG_EVENT(OperandsEvent, 0, .kind = KIND_LOST_WRITE, .note = true, .culprit = &site, .operands = {operands, 2},
            .native = {native, 2});
  LOG_EVENT(UninitializedEvent, 0, .view = &view, .address = (void *)UINTPTR_MAX, .elements = INT64_MIN,
            .harm = some_int(HARM_READ_OUT),
            .block = {.is_set = true, .size = INT64_MAX, .itemsize = 1, .shape = {view.sizes, 2}});
  LOG_EVENT(UninitializedEvent, 1, .view = &view);
  LOG_EVENT(OperandsEvent, 0, .unproved = true);
}

SCENARIO(records_of_every_byte) {
  char text[256] = {0};
  for (int i = 1; i < 256; i++) text[i - 1] = (char)i;
  LOG_EVENT(LoadEvent, 0, .path = text);
}

SCENARIO(records_differ_by_line_suffix_and_variant) {
  for (int round = 0; round < 3; round++) {
    HERE, LOG_EVENT(BadFreeEvent, 0, .title = "first");
    LOG_EVENT(BadFreeEvent, 0, .title = "repeat");
    LOG_EVENT(BadFreeEvent, 0, .title = "suffix", .note = true);
    LOG_EVENT(BadFreeEvent, 1, .title = "variant");
    HERE, LOG_EVENT(BadFreeEvent, 0, .title = "line");
  }
}

/* The end of the buffer comes to lie at each byte of the last fields in turn. */
SCENARIO(records_outgrow_the_buffer) {
  static char title[256 * KIB + 1];
  memset(title, 'x', sizeof title - 1);
  View view = view_of_bytes(NULL, 1);
  for (size_t room = 0; room < 300; room++) {
    LOG_EVENT(BadFreeEvent, room, .device = some_int((int64_t)room), .title = title + room);
    LOG_EVENT(BadMetadataEvent, room, .title = title + room, .view = &view, .write = true);
  }
}

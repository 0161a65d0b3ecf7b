/* Maps raw addresses back to the views that gave them out. Needs the GIL. */
#pragma once

#include "threads.h"

/* `number` is the int that the program was given, or NULL. */
void address_note(Thread *thread, const View *view, PyObject *number, const Site *site);

void address_note_on_device(Thread *thread, const View *view, PyObject *number);

typedef enum {
  ADDRESS_UNKNOWN,
  ADDRESS_IN_BLOCK, /* The view is the whole block, because which part was meant is not known. */
  ADDRESS_OF_VIEW,
  ADDRESS_ON_DEVICE, /* Of a view whose memory must not be touched. */
} AddressKind;

AddressKind address_resolve(const Thread *thread, char *address, PyObject *number, View *view);

/* Adds to the open event the view whose address, cut to 32 bits, is near the faulting one. Signal-safe. */
void address_describe_truncated(const char *address);

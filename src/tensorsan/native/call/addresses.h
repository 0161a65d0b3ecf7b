/* The table of addresses: maps a raw address, on any device, back to the view that it was taken from. Needs the GIL. */
#pragma once

#include "context/threads.h"

/* `number` is the int that the program was given, or NULL. */
void address_note(Thread *thread, const View *view, int device, PyObject *number, const Site *site);

typedef enum {
  ADDRESS_UNKNOWN,
  ADDRESS_IN_BLOCK,    /* The view is the whole block, because which part was meant is not known. */
  ADDRESS_LIKELY_VIEW, /* No other view is likely to be meant. */
  ADDRESS_OF_VIEW,     /* It is the very int that was taken from this view. */
} AddressKind;

AddressKind address_resolve(const Thread *thread, char *address, PyObject *number, View *view, int *device);

/* The host view that the program is sure to mean by an address which it passes now, or NULL. */
const View *address_find_meant(const Thread *thread, const char *address, const PyObject *number);
/* Whether Python has taken this address from a view of a live block. */
bool address_was_taken(const char *address);

/* The view whose address, cut to 32 bits, is near this one, and where it escaped. NULL if none is. Signal-safe. */
const View *address_find_truncated(const char *address, const Site **escaped);

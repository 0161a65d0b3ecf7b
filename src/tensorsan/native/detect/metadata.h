/* bad-metadata: sizes, strides or an offset that do not fit the storage. */
#pragma once

#include "call/operand.h"
#include "context/threads.h"

/* Remembers the line that resized a storage, for the story of a later finding. */
void metadata_note_resize(const void *storage, const Site *site);
/* For an OPERAND_MISFIT whose data is used. */
void metadata_report(const Operand *operand);
/* The running call is about to use such data. If the program goes on, a released storage gets scratch memory until
 * `metadata_end_call`. */
void metadata_report_and_stand_in(const Call *call, const Operand *operand);
void metadata_end_call(const Call *call);

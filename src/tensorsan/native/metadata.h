/* bad-metadata: sizes, strides or an offset that do not fit the storage. */
#pragma once

#include "arguments.h"

/* Remembers the line that resized a storage, for the story of a later finding. */
void metadata_note_resize(const void *storage, const Site *site);

/* An operator is about to use the data of a tensor that does not fit. */
void metadata_report_input(const TensorImpl *tensor, const View *view, bool written);
/* The same on a device, or with DEVICE_HOST on the host, without lending it any memory. */
void metadata_report(const void *storage, const View *view, bool written, int index);
/* Under --keep-going, gives back the memory that stood in for a missing storage during a call. */
void metadata_end_call(const Call *call);
/* A foreign call handed back a broken tensor. */
void metadata_check_result(const Call *call, const Argument *result);

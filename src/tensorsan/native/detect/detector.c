#include "detect/detector.h"

Detector *detectors;

void detector_add(Detector *detector) {
  Detector **link = &detectors;
  while (*link && (*link)->order <= detector->order) link = &(*link)->next;
  detector->next = *link;
  *link = detector;
}

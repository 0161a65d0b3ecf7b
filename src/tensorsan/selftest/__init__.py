"""Plants bugs of many kinds on each device, and sees which ones `tensorsan run` names."""

"""The folders of the labelling tools SUSTechPOINTS and labelCloud, and of OpenPCDet's custom data set."""

// Scripts for the pages of results, runs and comparisons.
"use strict";

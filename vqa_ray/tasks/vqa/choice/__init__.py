"""Multiple choice from four streams, after ishratbushra/VisualQuestionAnsweringProject."""

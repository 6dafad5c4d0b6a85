fn main(){trace_lens::run()}

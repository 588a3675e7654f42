/// Writes a model's output for each stored input whose size it takes.
fn answer(seed: usize, run: fn(usize, &[f32]) -> Result<Vec<f32>, engine::Error>) {
    for rows in 1..=8 {
        let bytes = std::fs::read(format!("{seed}.{rows}.in")).unwrap();
        let x: Vec<f32> = bytes.as_chunks().0.iter().map(|&x| f32::from_le_bytes(x)).collect();
        match run(rows, &x) {
            Ok(y) => {
                let bytes: Vec<u8> = y.into_iter().flat_map(f32::to_le_bytes).collect();
                std::fs::write(format!("{seed}.{rows}.out"), bytes).unwrap();
            }
            Err(error) => assert_eq!(error.kind(), engine::ErrorKind::Size),
        }
    }
}
